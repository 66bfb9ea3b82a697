"""Middleware that sends the content security policy which a test has put into the settings."""

from django.conf import settings


def content_security_policy(get_response):
    def middleware(request):
        response = get_response(request)
        if policy := getattr(settings, "TEST_POLICY", None):
            response["Content-Security-Policy"] = policy
        return response

    return middleware
