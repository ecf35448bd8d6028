"""The same as retrieval-train. See --help for the options."""

from retrieval.cli.hydra_apps import train

if __name__ == "__main__":
    train()
