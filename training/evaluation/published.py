"""Published figures, for reports on the same datasets."""

_RUAP = "RUAP paper, Table 1 (unsupervised)"

ATTENTION = {
    "BDD-A": {_RUAP: {"kld": 1.099, "cc": 0.640}},
    "DR(eye)VE": {_RUAP: {"kld": 1.901, "cc": 0.510}},
    "DADA-2000": {_RUAP: {"kld": 1.677, "cc": 0.488}},
    "DriverAttention-C": {
        "RUAP paper, Table 3: clean BDD-A-C": {"kld": 1.121, "cc": 0.628},
        "RUAP paper, Table 3: clean DR(eye)VE-C": {"kld": 1.825, "cc": 0.507},
        "RUAP paper, Table 3: clean DADA-2000-C": {"kld": 1.727, "cc": 0.483},
    },
}
DECISIONS = {
    "BDD-OIA": {
        "Xu et al., CVPR 2020": {
            "action_mf1": 0.718,
            "action_f1_all": 0.734,
            "reason_mf1": 0.208,
            "reason_f1_all": 0.422,
        }
    }
}
