"""Types for the options of the commands behind `make`."""

import argparse
import os
import re
import secrets


def number(low, high):
    def parse(text):
        if not text.isdecimal() or not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {low} to {high}")
        return int(text)

    return parse


def seed(text):
    return secrets.randbelow(10**6) if text == "random" else number(0, 1 << 32)(text)


def pattern(text):
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def cores():
    return len(os.sched_getaffinity(0))
