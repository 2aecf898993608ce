# msm's fits for bench/panels.py, from its manual's starting values and without standard errors.
# It prints the median time and the log-likelihood.
suppressMessages(library(msm))
arguments <- commandArgs(TRUE)
panel <- read.csv(arguments[1])
fit <- if (arguments[2] == "cav") {
  rates <- rbind(c(0, 0.25, 0, 0.25), c(0.166, 0, 0.166, 0.166), c(0, 0.25, 0, 0.25), 0)
  function() msm(state ~ years, PTNUM, panel, qmatrix = rates, deathexact = 4, hessian = FALSE)
} else {
  rates <- rbind(c(0, 0.148, 0, 0.0171), c(0, 0, 0.202, 0.081), c(0, 0, 0, 0.126), 0)
  errors <- rbind(c(0, 0.1, 0, 0), c(0.1, 0, 0.1, 0), c(0, 0.1, 0, 0), 0)
  function() {
    msm(state ~ years, PTNUM, panel, qmatrix = rates, ematrix = errors, deathexact = 4,
        obstrue = firstobs, hessian = FALSE)
  }
}
times <- numeric(as.integer(arguments[3]))
for (i in seq_along(times)) times[i] <- system.time(found <- fit())[["elapsed"]]
cat(sprintf("%.6f %.6f\n", median(times), logLik(found)))
