from fastcrf._cli import main

main()
