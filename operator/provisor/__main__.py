from provisor.cli.main import main

main()
