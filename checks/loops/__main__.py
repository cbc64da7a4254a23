from seeded.command import main

main("loops")
