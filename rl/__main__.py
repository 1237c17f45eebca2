from rl.cli.process import command

if __name__ == "__main__":
    command()
