from shardfm.driver.cli import main

main()
