from seeded.command import main

main("models")
