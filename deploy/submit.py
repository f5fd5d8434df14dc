"""The application file for spark-submit. Its arguments are those of `shardfm`."""

from shardfm.driver.cli import main

main()
