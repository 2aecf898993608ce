# depmixS4's fit for bench/parts.py. It prints the median time and the log-likelihood.
suppressMessages(library(depmixS4))
elk <- read.csv(commandArgs(TRUE)[1])
model <- depmix(
  length ~ 1, data = elk, nstates = 2, transition = ~ following, ntimes = rle(elk$id)$lengths,
  instart = c(0.5, 0.5), respstart = c(-2, 1, 0.5, 1)
)
coefficients <- c(0, -2, 0, 0, 0, 2, 0, 0)  # the first state is the reference in each row
model <- setpars(model, replace(getpars(model), 3:10, coefficients))
control <- em.control(random.start = FALSE)
times <- numeric(3)
for (i in seq_along(times)) {
  times[i] <- system.time(capture.output(found <- fit(model, emcontrol = control)))[["elapsed"]]
}
cat(sprintf("%.6f %.6f\n", median(times), logLik(found)))
