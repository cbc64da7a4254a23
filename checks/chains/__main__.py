from seeded.command import main

main("chains")
