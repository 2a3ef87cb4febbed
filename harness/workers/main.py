"""The main loop of a worker process."""

from harness.errors import Failed
from harness.support.processes import set_up_child
from harness.workers.link import Call, Done, Link


def main(descriptor: int, parent: int) -> None:
    connection = set_up_child(descriptor, parent)
    while True:
        try:
            call = connection.recv()
        except EOFError:
            return
        if isinstance(call, Call):  # else more cores, for a job that has just ended
            link = Link(connection, call)
            try:
                with link.cleanup:
                    value = call.function(call.argument, link)
            except Failed as error:  # as from a child process that dies in the cleanup
                value = error.failure.at(link.progress.place)
            connection.send(Done(value, link.retire))
