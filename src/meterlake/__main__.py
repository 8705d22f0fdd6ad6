from meterlake.cli import console

console()
