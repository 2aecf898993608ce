from fastcrf._cli.main import main

main()
