"""What a fitted HMM says of itself: errors, a summary, residuals and forecasts."""
