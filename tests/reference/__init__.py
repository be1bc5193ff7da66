"""R's answers, which make_reference.R writes."""

from pathlib import Path

import pandas as pd

FOLDER = Path(__file__).parent


def answers(name):
    return pd.read_csv(
        FOLDER / f"{name}_answers.tsv", sep="\t", keep_default_na=False, na_values="NA"
    )


def cox_inputs():
    options = {"sep": "\t", "index_col": 0, "keep_default_na": False, "na_values": "NA"}
    return [
        pd.read_csv(FOLDER / f"cox_{name}.tsv", **options) for name in ("expression", "clinical")
    ]


def clinical_with_covariates():
    return cox_inputs()[1].join(pd.read_csv(FOLDER / "cox_covariates.tsv", sep="\t", index_col=0))
