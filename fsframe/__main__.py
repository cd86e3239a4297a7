from fsframe.cli import main

main()
