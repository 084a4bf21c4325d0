from splitkit.cli.main import main

main()
