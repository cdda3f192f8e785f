"""PyArrow and DuckDB import pandas if they find it, which would slow and swell every worker."""


class WithoutPandas:
    @staticmethod
    def find_spec(name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)
