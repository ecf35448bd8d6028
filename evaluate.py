"""The same as retrieval-evaluate. See --help for the options."""

from retrieval.cli.hydra_apps import evaluate

if __name__ == "__main__":
    evaluate()
