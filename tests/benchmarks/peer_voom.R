# limma-voom with TMM factors: Rscript peer_voom.R INPUT OUTPUT
# INPUT holds int32 tables, each as: rows, columns, labels, counts by row. OUTPUT gets the p-values.
suppressMessages(library(edgeR))
paths <- commandArgs(trailingOnly = TRUE)
input <- file(paths[1], "rb")
output <- file(paths[2], "wb")
while (length(shape <- readBin(input, "integer", 2))) {
  design <- cbind(1, readBin(input, "integer", shape[1]))
  counts <- matrix(readBin(input, "integer", prod(shape)), shape[2])
  fit <- eBayes(lmFit(voom(calcNormFactors(DGEList(counts)), design), design))
  writeBin(unname(fit$p.value[, 2]), output)
}
close(output)
