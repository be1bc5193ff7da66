# Remakes the simulated profiles in this folder, and R's segments and lowess curve:
#   apt-get install r-bioc-dnacopy
#   Rscript tests/reference/make_segments.R
library(DNAcopy)
setwd(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))))
save <- function(x, name) write.table(x, name, sep = "\t", quote = FALSE, row.names = FALSE)
segments <- function(table, smooth) {
  data <- CNA(as.matrix(table[-(1:3)]), table[[2]], table[[3]], sampleid = names(table)[-(1:3)], presorted = TRUE)
  if (smooth) data <- smooth.CNA(data)
  cbind(segment(data, verbose = 0)$output, smooth = smooth)
}
set.seed(1)

sizes <- c(900, 400, 150, 40, 7)
probes <- data.frame(probe = paste0("p", 1:sum(sizes)), chromosome = rep(seq_along(sizes), sizes), position = 1000L * sequence(sizes))
for (sample in 1:8) {
  level <- numeric(nrow(probes))
  for (event in seq_len(2 * sample - 2)) {
    span <- sample(nrow(probes), 1) + 0:sample(c(2, 5, 20, 60, 200), 1)
    span <- span[span <= nrow(probes)]
    level[span] <- level[span] + sample(c(-1, -0.4, 0.3, 0.58, 1.5), 1)
  }
  values <- level + if (sample %% 2) rnorm(length(level), sd = 0.15) else 0.12 * rt(length(level), 4)
  values[sample(length(values), 4)] <- c(NA, NA, 2.5, -2.5)
  probes[[paste0("s", sample)]] <- round(values, 3)
}
save(probes, "segment_probes.tsv")
save(rbind(segments(probes, TRUE), segments(probes, FALSE)), "segment_answers.tsv")

x <- round(sort(rgamma(600, 9)), 3)
y <- round(sin(x / 3) + 0.1 * rt(600, 2), 3)
save(data.frame(x, y, fitted = round(lowess(x, y, f = 0.3, delta = 0)$y, 6)), "lowess_answers.tsv")

# These arrays (Snijders et al. 2001) come with DNAcopy. Only their segments are kept here.
data(coriell)
save(segments(coriell, TRUE), "coriell_answers.tsv")
