from django.db import transaction
from django.http import HttpResponse
from django.urls import path

from .tasks import bake


def order(request):
    with transaction.atomic():
        job = bake.enqueue()
    return HttpResponse(job.state)


async def order_async(request):
    job = await bake.aenqueue()
    return HttpResponse(await job.astate())


urlpatterns = [path("order", order), path("order-async", order_async)]
