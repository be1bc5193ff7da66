# Remakes the simulated inputs in this folder, and R's answers for them:
#   apt-get install r-cran-survival r-cran-cmprsk r-bioc-qvalue
#   Rscript tests/reference/make_reference.R
library(survival)
library(qvalue)
library(cmprsk)
setwd(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))))
save <- function(x, name) write.table(x, name, sep = "\t", quote = FALSE, row.names = FALSE)
set.seed(1)

n <- 120
risk <- rnorm(n)
clinical <- data.frame(sample = sprintf("s%03d", 1:n), untied = round(rexp(n, exp(risk) / 20), 4))
clinical$tied <- pmin(floor(clinical$untied / 8), 6)  # seven times, one of them 0
clinical$nearly_tied <- clinical$tied + sample(c(0, 1e-9, 2e-9), n, TRUE)
clinical$event <- rbinom(n, 1, 0.7)
longest <- which.max(clinical$untied * clinical$event)
first <- which.min(ifelse(clinical$event == 1, clinical$untied, Inf))
noisy <- function(slope) round(slope * risk + rnorm(n), 3)
genes <- rbind(
  null = noisy(0), weak = noisy(0.3), strong = noisy(5), protective = noisy(-1),
  dominant = round(-log(clinical$untied) + rnorm(n, sd = 0.2), 3),
  skewed = round(exp(2 * noisy(0.5)), 3), binary = as.numeric(noisy(1) > 0),
  sparse = round(pmax(noisy(0.5) - 1.5, 0), 3), tiny = noisy(1) * 1e-7, huge = noisy(1) * 1e7,
  offset_1e4 = noisy(1) + 1e4, offset_1e8 = noisy(1) + 1e8,
  outlier_last = replace(noisy(1), longest, 60), outlier_first = replace(noisy(1), first, 500),
  outlier_low = replace(noisy(1), longest, -500), outlier_far = replace(noisy(1), 7, 1e4),
  missing_few = replace(noisy(1), c(first, 5, 9), NA), missing_half = replace(noisy(1), 1:60, NA),
  missing_outlier = replace(noisy(1), c(1:20, 50), c(rep(NA, 20), 40))
)
colnames(genes) <- clinical$sample
save(clinical, "cox_clinical.tsv")
save(data.frame(feature = rownames(genes), genes), "cox_expression.tsv")
# Fit what the files hold, to the last digit.
clinical <- read.delim("cox_clinical.tsv")
genes <- as.matrix(read.delim("cox_expression.tsv", row.names = 1))

control <- coxph.control(eps = 1e-14, toler.chol = 1e-15, iter.max = 500)
cases <- expand.grid(
  feature = rownames(genes), time = c("untied", "tied", "nearly_tied"),
  ties = c("efron", "breslow"), stringsAsFactors = FALSE
)
answers <- t(mapply(function(feature, time, ties) {
  fit <- coxph(Surv(clinical[[time]], clinical$event == 1) ~ genes[feature, ], ties = ties, control = control)
  s <- summary(fit)
  c(
    n = fit$n, events = fit$nevent, coef = coef(fit)[[1]], se = sqrt(fit$var[1]),
    p_wald = s$coefficients[1, 5], p_lr = s$logtest[["pvalue"]], p_score = s$sctest[["pvalue"]]
  )
}, cases$feature, cases$time, cases$ties))
save(cbind(cases, answers), "cox_answers.tsv")

p <- signif(c(runif(400), rbeta(200, 0.3, 6)), 5)
storey <- qvalue(p)
save(data.frame(p = p, q = storey$qvalues, pi0 = storey$pi0), "qvalue_answers.tsv")

x <- matrix(round(rnorm(12 * 25), 1), 12)
y <- round(x * seq(-1, 2, length.out = 12) + rnorm(length(x)), 1)
x[sample(length(x), 25)] <- NA
y[sample(length(y), 25)] <- NA
save(data.frame(feature = paste0("g", 1:12), x), "correlation_expression.tsv")
save(data.frame(locus = paste0("g", 1:12), y), "correlation_copy_number.tsv")
cases <- expand.grid(gene = 1:12, locus = 1:12, method = c("pearson", "spearman"), stringsAsFactors = FALSE)
answers <- t(mapply(function(gene, locus, method) {
  test <- cor.test(x[gene, ], y[locus, ], method = method, exact = FALSE)
  c(n = sum(complete.cases(x[gene, ], y[locus, ])), r = test$estimate[[1]], p = test$p.value)
}, cases$gene, cases$locus, cases$method))
save(
  data.frame(feature = paste0("g", cases$gene), locus = paste0("g", cases$locus), method = cases$method, answers),
  "correlation_answers.tsv"
)

# The running log-rank test as a loop over survdiff, Harrell's c, and Kaplan-Meier estimates.
markers <- c("null", "strong", "protective", "binary", "sparse", "missing_half")
answers <- list(cuts = NULL, c = NULL, survival = NULL)
for (time in c("untied", "tied", "nearly_tied")) {
  y <- Surv(clinical[[time]], clinical$event == 1)
  for (feature in markers) {
    x <- genes[feature, ]
    for (cutoff in sort(unique(x))) {
      high <- sum(x > cutoff, na.rm = TRUE)
      if (10 * min(high, sum(x <= cutoff, na.rm = TRUE)) >= sum(!is.na(x))) {
        chi2 <- signif(survdiff(y ~ (x > cutoff))$chisq, 11)
        answers$cuts <- rbind(answers$cuts, data.frame(time, feature, cutoff, chi2, high))
      }
    }
    both <- !is.na(x)
    # A Cox model with its coefficient held at 1 predicts by the marker itself.
    as_is <- function(marker) coxph(y[both] ~ marker[both], init = 1, iter.max = 0, y = TRUE)
    first <- as_is(x)
    second <- as_is(genes["weak", ])
    pair <- concordance(first, second)
    fold <- seq_along(x) %% 4
    within <- concordance(y ~ x + strata(fold), reverse = TRUE)
    answers$c <- rbind(answers$c, data.frame(
      time, feature, c = coef(pair)[[1]], se = sqrt(pair$var[1, 1]),
      difference = -diff(coef(pair))[[1]], se_difference = sqrt(c(1, -1) %*% pair$var %*% c(1, -1)),
      c_within = coef(within)[[1]], se_within = sqrt(within$var)
    ))
  }
  group <- ifelse(genes["strong", ] > 0, "high", "low")
  fit <- summary(survfit(y ~ group, conf.type = "log-log"), times = c(1, 2.5, 3))
  answers$survival <- rbind(answers$survival, data.frame(
    outcome = time, group = sub("group=", "", fit$strata), time = fit$time, at_risk = fit$n.risk,
    survival = fit$surv, low = fit$lower, high = fit$upper
  ))
}
save(answers$cuts, "cutpoint_answers.tsv")
save(answers$c, "concordance_answers.tsv")
save(answers$survival, "survival_answers.tsv")

# Covariates, strata and a competing event for the same patients.
more <- data.frame(
  sample = clinical$sample, age = round(60 + 8 * (0.5 * risk + rnorm(n))),
  stage = cut(risk + rnorm(n), 3, c("I", "II", "III")), albumin = round(rnorm(n, 3.8, 0.5), 1),
  site = sample(c("a", "b", "c"), n, TRUE), sex = sample(c("F", "M"), n, TRUE),
  status = ifelse(clinical$event == 1, 1, 2 * rbinom(n, 1, 0.6)), rise = round(rexp(n, 1 / 30), 2)
)
more$status[sample(n, 20)] <- 2
more$albumin[c(3, 40)] <- NA
more$rare <- ifelse(clinical$event == 0 & seq_len(n) %% 5 == 0, "yes", "no")  # a level with no event
save(more, "cox_covariates.tsv")
all <- cbind(clinical, read.delim("cox_covariates.tsv")[-1])
models <- c(
  adjusted = "age + stage + I(albumin < 3.5)", stratified = "strata(site, sex)",
  both = "age + strata(site)", infinite = "age + rare"
)
cases <- expand.grid(
  feature = rownames(genes), model = names(models), time = c("untied", "tied"),
  ties = c("efron", "breslow"), stringsAsFactors = FALSE
)
answers <- t(mapply(function(feature, model, time, ties) {
  data <- cbind(all, x = genes[feature, ] - median(genes[feature, ], na.rm = TRUE), t = all[[time]])
  data <- data[!is.na(data$x), ]
  fit <- function(terms, ...) {
    formula <- as.formula(paste("Surv(t, event == 1) ~", terms))
    suppressWarnings(coxph(formula, data, ties = ties, ...))
  }
  null <- fit(models[[model]], control = control)
  full <- fit(paste("x +", models[[model]]), control = control)
  start <- c(0, coef(null))
  at_null <- fit(paste("x +", models[[model]]), init = replace(start, is.na(start), 0), iter.max = 0)
  signif(c(
    n = full$n, coef = coef(full)[[1]], se = sqrt(full$var[1, 1]),
    lr = 2 * (tail(full$loglik, 1) - tail(null$loglik, 1)), score = at_null$score
  ), 11)
}, cases$feature, cases$model, cases$time, cases$ties))
save(cbind(cases, answers), "adjusted_answers.tsv")

answers <- list()
for (time in c("untied", "tied")) {
  for (group in c("sex", "stage")) {
    fit <- cuminc(all[[time]], all$status, all[[group]])
    at <- timepoints(fit, c(0, 1, 2.5, 5))
    answers$incidence <- rbind(answers$incidence, data.frame(
      outcome = time, by = group, group = sub(" .*", "", rownames(at$est)),
      cause = sub(".* ", "", rownames(at$est)), time = rep(c(0, 1, 2.5, 5), each = nrow(at$est)),
      estimate = c(at$est), variance = c(at$var)
    ))
    within <- cuminc(all[[time]], all$status, all[[group]], strata = all$site)
    answers$gray <- rbind(answers$gray, data.frame(
      outcome = time, by = group, chi2 = fit$Tests[1, 1], p = fit$Tests[1, 2],
      p_competing = fit$Tests[2, 2], p_stratified = within$Tests[1, 2]
    ))
  }
  for (ties in c("efron", "breslow")) {
    for (strata in c("", "site")) {
      terms <- paste(models[["adjusted"]], if (strata != "") "+ strata(site)")
      fit <- coxph(as.formula(paste("Surv(", time, ", event == 1) ~", terms)), na.omit(all), ties = ties, control = control)
      hazards <- cox.zph(fit)$table[, "p"]
      answers$model <- rbind(answers$model, data.frame(
        outcome = time, ties, strata, coef = coef(fit), se = sqrt(diag(fit$var)),
        p_lr = drop1(fit, scope = ~ age + stage + I(albumin < 3.5), test = "Chisq")[c(2, 3, 3, 4), 4],
        p_ph = hazards[c(1, 2, 2, 3)], p_ph_global = hazards[["GLOBAL"]],
        chi2 = 2 * diff(fit$loglik), c = fit$concordance[["concordance"]]
      ))
    }
  }
}
long <- tmerge(all, all, id = sample, ended = event(untied, event), risen = tdc(rise))
fit <- coxph(Surv(tstart, tstop, ended) ~ risen + age, long, control = control)
answers$time_dependent <- data.frame(coef = coef(fit), se = sqrt(diag(fit$var)))
for (name in names(answers)) save(answers[[name]], paste0(name, "_answers.tsv"))
writeLines(
  c(R.version.string, sapply(c("survival", "qvalue", "cmprsk"), function(name) paste(name, packageVersion(name)))),
  "versions.txt"
)
