"""The run's index of where every table lives and which files it reads. It answers the ownership guard."""
