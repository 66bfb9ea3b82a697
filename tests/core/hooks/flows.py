"""Workflows for a real worker that reports to Sentry."""

from django_delayq import delayed_task, delayed_workflow


@delayed_task
def log_in(user):
    return {"token": f"sk_live_{user[::-1]}", "address": f"{user}@example.com"}


@delayed_task(retry=0, secrets=["iban"])
def pay(iban, address):
    raise ConnectionError(f"no payment from {iban} for {address}")


@delayed_workflow
def patient(flow):
    flow.sleep(0.001)
    flow.receive("paid", timeout=None)


@delayed_workflow(retry=0)
def careless(flow, how):
    session = flow.step(log_in, "somebody")
    iban = flow.receive("iban", timeout=None).value
    if how == "body":
        raise LookupError(f"no account for {session['token']} and {iban}")
    flow.step(pay.using(priority="high") if how == "own job" else pay, iban, session["address"])


@delayed_workflow
def hasty(flow, address):
    pass
