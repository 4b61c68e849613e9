from fastood.reporting.table import Table
from fastood.reporting.terminal import print_block


def print_table(title: str, header: list[str], sections: list[list[list[str]]]) -> None:
    print_block(Table(title, header, sections))
