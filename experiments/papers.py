"""Every table of both papers that the data allows, beside the papers' own figures.

python -m experiments.papers --data_dir=DIR
"""

from experiments import faces, handwriting, objects, vowel
from experiments._common import MissingData, launch, markdown_table, write_results

LAUNCHERS = {
    "The field paper, Table 1: faces": faces,
    "The field paper, Table 2: vowels": vowel,
    "The field paper, Table 3: handwriting": handwriting,
    "The kernel paper, Tables 1 to 3: objects": objects,
}


def main(argv: list[str]) -> None:
    outcomes = {}
    for title, launcher in LAUNCHERS.items():
        print(f"# {title}\n")
        try:
            launcher.main(argv)
            outcomes[title] = f"Written to {launcher.__name__.rpartition('.')[2]}.json and .md."
        except MissingData as missing:
            outcomes[title] = f"Skipped. {missing}"
            print(outcomes[title], end="\n\n")
    write_results("papers", outcomes, markdown_table(["Tables", "Outcome"], outcomes.items()))


if __name__ == "__main__":
    launch(main)
