"""What every other package uses: array checks, limits, errors, threads and progress."""
