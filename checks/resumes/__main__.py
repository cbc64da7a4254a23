from seeded.command import main

main("resumes")
