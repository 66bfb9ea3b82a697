"""Tasks that only a newer worker has. The tests' own process must not import them."""

from django_delayq import delayed_task


@delayed_task(name="brand_new")
def brand_new():
    return "new"


@delayed_task(name="send_receipt", aliases=["mail_receipt", "legacy:post_receipt"])
def send_receipt(number):
    return f"receipt {number}"
