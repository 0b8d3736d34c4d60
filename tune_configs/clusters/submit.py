"""Usage: ray submit CLUSTER.yaml submit.py -- PRESET|FILE [key=value ...] [--out DIR|URI]"""

from warband.cli.submit import app

if __name__ == "__main__":
    app()
