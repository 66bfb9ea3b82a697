from django.db import connection

from django_delayq import delayed_task


@delayed_task
def bake():
    """Says which database its worker has."""
    with open("baked.txt", "a") as file:
        print(connection.settings_dict["NAME"], file=file)
