from blendcast.cli import main

main()
