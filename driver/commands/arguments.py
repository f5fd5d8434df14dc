"""argparse, with its errors raised as ours."""

import argparse
from typing import NoReturn

from shardfm.core.errors import OptionError


class Arguments(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(message)
