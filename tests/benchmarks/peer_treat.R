# limma's contrasts with the first group: Rscript peer_treat.R INPUT OUTPUT THRESHOLD
# INPUT is a CSV of group, block and the features. OUTPUT gets effects, limits and TREAT p-values.
suppressMessages(library(limma))
arguments <- commandArgs(trailingOnly = TRUE)
table <- read.csv(arguments[1])
group <- factor(table$group)
block <- factor(table$block)
design <- if (nlevels(block) > 1) model.matrix(~ group + block) else model.matrix(~group)
fit <- lmFit(t(table[, -(1:2)]), design)
p_values <- treat(fit, lfc = as.numeric(arguments[3]))$p.value
rows <- lapply(2:nlevels(group), function(k) {
  top <- topTable(eBayes(fit), coef = k, number = Inf, sort.by = "none", confint = TRUE)
  data.frame(group = k - 1, effect = top$logFC, low = top$CI.L, high = top$CI.R, p = p_values[, k])
})
write.csv(do.call(rbind, rows), arguments[2], row.names = FALSE)
