"""Do once, before the workers start, what each of them would otherwise do for itself."""

from concurrent.futures import ThreadPoolExecutor

from provisor.sandbox import programs
from provisor.solver import warm

if __name__ == "__main__":
    with ThreadPoolExecutor(1) as pool:
        download = pool.submit(programs.locate)
        warm()
        download.result()
