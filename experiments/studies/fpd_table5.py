"""YOLOv5s-FPD's modules, added one after another. Each row is paired with the one above."""

from experiments.studies import papers
from stripjax.studies import Row, Study, figures

MODULES = list(papers.FPD_MODULES)
NAMES = ["None of them", *(f"+ {name}" for name in MODULES)]

STUDY = Study(
    "YOLOv5s-FPD, Table 5: modules added in turn",
    "fpd_neu",
    [
        Row(NAMES[0], papers.without(*MODULES), note="Not in the paper; it has Focus and BiFPN."),
        *(
            Row(name, papers.without(*MODULES[i + 1 :]), against=NAMES[i])
            for i, name in enumerate(NAMES[1:])
        ),
    ],
    paper=figures(
        f"{papers.MAPS} images_per_second",
        {
            "+ CBAM": (96.3, 70.2, 150),
            "+ ASFF": (96.6, 70.9, 132),
            "+ CARAFE": (96.8, 71.0, 129),
            "+ SPPF_A": (97.1, 72.3, 117),
            "+ DCNv2": (97.4, 73.5, 103),
            "+ CSBL": (97.5, 73.7, 138),
        },
    ),
    notes=[papers.FPD_LEAK, papers.FPD_SPEED],
    **papers.AS_PAPERS,
)
