"""`python -m latentia`."""

from latentia.cli import program

if __name__ == "__main__":
    program()
