"""The version of what pickles and exported programs hold. Every later release reads every earlier one."""

from pdelang.errors import InputError

FORMAT = 1


def check_format(found: object, subject: str) -> None:
    if not isinstance(found, int) or not 1 <= found <= FORMAT:
        raise InputError(
            f"{subject} was saved in format {found}, and this release of pdelang reads formats up to "
            f"{FORMAT}. Upgrade pdelang."
        )
