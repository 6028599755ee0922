"""Reading the value of an option, key or variable. `name` is what the user called it."""

from periodic_tools.core.errors import Failure


def one_of(text: str, name: str, choices: tuple[str, ...]) -> str:
    word = text.strip().lower()
    if word not in choices:
        raise Failure(f"{name} must be {', '.join(choices[:-1])} or {choices[-1]}, not '{text}'")
    return word


def whole_number(text: str, name: str, least: int = 1, most: int = 10**9) -> int:
    digits = text.strip()
    if not (digits.isascii() and digits.isdigit() and len(digits) < 30 and least <= int(digits) <= most):
        raise Failure(f"{name} must be a whole number from {least} to {most}, not '{text}'")
    return int(digits)


def yes_or_no(text: str, name: str) -> bool:
    word = text.strip().lower()
    if word not in ("1", "yes", "true", "on", "0", "no", "false", "off", ""):
        raise Failure(f"{name} must be yes or no, not '{text}'")
    return word in ("1", "yes", "true", "on")
