"""Decimal numbers in the spellings that are hardest to read exactly."""

from decimal import Decimal, localcontext

import numpy as np


def spelling(rng):
    digits = "".join(rng.choices("0123456789", k=rng.randint(1, 24)))
    point = rng.randint(0, len(digits))
    number = rng.choice([digits, f"{digits[:point]}.{digits[point:]}"])
    power = rng.choice(["", "", f"e{rng.randint(-330, 70)}", f"E+{rng.randint(0, 30):02d}"])
    return rng.choice(["", "-", "+"]) + number + power


def plain_spelling(rng):
    return f"{rng.uniform(-11, 11):#.{rng.randint(0, 10)}f}"


def near_a_tie(rng):
    """A decimal at or beside the midpoint of two doubles, where rounding is hardest."""
    low = rng.random() * 10.0 ** rng.randint(-40, 40)
    with localcontext(prec=200):
        middle = (Decimal(low) + Decimal(float(np.nextafter(low, np.inf)))) / 2
    return f"{middle:.{rng.choice([16, 17, 18, 19, 25, 150])}e}"
