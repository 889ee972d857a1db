# old_objects.py [frozen]: keeps a large index alive, and holds each job long enough for it to grow
# old, so that full collections recur and find no garbage. It runs until it is killed.
import gc, sys, time

gc.disable()
index = [[[number]] for number in range(1_500_000)]
gc.collect()
gc.enable()
if "frozen" in sys.argv:
    gc.freeze()
    gc.collect()


def take_job(jobs: list[list[list[int]]]) -> None:
    jobs.append([[part] for part in range(500)])


print("ready", flush=True)
while True:
    jobs: list[list[list[int]]] = []
    for _ in range(120):
        take_job(jobs)
        sum(range(20_000))
        time.sleep(0.002)
