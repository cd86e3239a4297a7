# Time susieR: Rscript peer_susie.R FILE ROWS, where FILE holds y and then X as doubles.
suppressMessages(library(susieR))
arguments <- commandArgs(TRUE)
values <- matrix(readBin(arguments[1], "double", file.size(arguments[1]) / 8), as.integer(arguments[2]))
run_susie <- function(X, y) suppressWarnings(suppressMessages(susie(X, y, L = 20, coverage = 0.9)))
invisible(run_susie(values[1:50, 2:11], rnorm(50)))
X <- values[, -1]
time <- system.time(fit <- run_susie(X, values[, 1]))
sets <- vapply(fit$sets$cs, function(set) sprintf("[%s]", toString(set - 1)), "")
cat(sprintf('{"seconds": %f, "sets": [%s]}', time[["user.self"]] + time[["sys.self"]], toString(sets)))
