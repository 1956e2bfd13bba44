# Rscript moderated.R table.csv > moderated_results.csv
# The table is DF of tests/mediation/test_moderated.py.
suppressMessages({library(lavaan); library(mediation)})
d <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
d <- transform(d, xw = x * w, mw = m * w)
row <- function(peer, moderator, term, estimate, std_error) {
  data.frame(peer, moderator, term, estimate, std_error)
}

at <- c(1, 3, 5)
defined <- c(
  sprintf("i%d := (a + aw * %d) * (b + bw * %d)", at, at, at),
  sprintf("d%d := c1 + cw * %d", at, at), "idiff := i5 - i1", "ddiff := d5 - d1"
)
model <- c("m ~ a * x + w + aw * xw + c", "y ~ c1 * x + w + cw * xw + b * m + bw * mw + c", defined)
fit <- parameterEstimates(sem(paste(model, collapse = "\n"), d, se = "robust.huber.white"))
fit <- fit[fit$op == ":=", ]
terms <- c(paste0("indirect | w=", at), paste0("direct | w=", at))
out <- row("lavaan", "w", c(terms, "indirect | w=5 - 1", "direct | w=5 - 1"), fit$est, fit$se)

set.seed(1)
for (name in c("w", "site")) {
  first <- lm(as.formula(sprintf("m ~ x * %s + c", name)), d)
  second <- lm(as.formula(sprintf("y ~ x * m * %s + c", name)), d)
  for (value in if (name == "w") c(1, 5) else c("a", "c")) {
    given <- setNames(list(value), name)
    fit <- mediate(first, second, treat = "x", mediator = "m", covariates = given, sims = 2000,
                   robustSE = TRUE)
    terms <- paste0(c("indirect", "direct", "total"), " | ", name, "=", value)
    errors <- c(sd(fit$d1.sims), sd(fit$z0.sims), sd(fit$tau.sims))
    out <- rbind(out, row("mediation", name, terms, c(fit$d1, fit$z0, fit$tau.coef), errors))
  }
}
write.csv(out, stdout(), row.names = FALSE)
