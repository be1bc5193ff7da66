# Remakes the simulated two-class input in this folder, and R's answers for it:
#   apt-get install r-bioc-multtest
#   Rscript tests/reference/make_two_class.R
library(multtest)
setwd(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))))
save <- function(x, name) write.table(x, name, sep = "\t", quote = FALSE, row.names = FALSE)
set.seed(1)

# The odd columns are controls, and the even ones cases. Neighbours are also pairs.
case <- rep(0:1, 7)
x <- matrix(rnorm(45 * 14, 8, rep(c(1, 0.5), each = 45)), 45, dimnames = list(paste0("g", 1:45), paste0("s", 1:14)))
x <- round(x + outer(seq(-2.5, 2.5, length.out = 45)^3 / 5, case) + outer(rnorm(45), rep(rnorm(7), each = 2)) / 2, 2)
x[c(3, 20), c(2, 5)] <- NA
save(data.frame(feature = rownames(x), x), "two_class_expression.tsv")

tests <- function(design, rows, columns, test) {
  capture.output(found <- mt.maxT(x[rows, columns], case[columns], test = test, B = 0))
  p <- apply(x[rownames(found), columns], 1, function(row) t.test(row[case[columns] == 1], row[case[columns] == 0], paired = test == "pairt")$p.value)
  data.frame(design, feature = rownames(found), t = found$teststat, p_fwer_t = found$adjp, p)
}
save(rbind(
  tests("balanced", 1:45, 1:14, "t"), tests("unbalanced", 1:45, c(1:10, 12, 14), "t"), tests("paired", -c(3, 20), 1:14, "pairt")
), "two_class_answers.tsv")
