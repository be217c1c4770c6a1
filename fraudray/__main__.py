from fraudray.api.cli import main

main()
