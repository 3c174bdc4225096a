"""The flags that several commands share."""

from __future__ import annotations

import argparse
import math

TARGET_HELP = "cpu, opencl, cuda, npu, a built-in description, or the path of one (default cpu)"


def whole(word: str) -> int:
    if not word.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"'{word.strip()}' is not a whole number from 0 up")
    return int(word)


def positive(word: str) -> float:
    try:
        if 0 < (number := float(word)) < math.inf:
            return number
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{word.strip()}' is not a positive number")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", choices=("mlp", "trees"), help="the kind of cost model")
    parser.add_argument("--seed", type=whole, default=0, help="the seed of all random choices")


def add_search(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "--search",
        choices=("evolution", "annealing", "random"),
        default="evolution",
        help="the search strategy",
    )


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="overwrite output files that exist")
