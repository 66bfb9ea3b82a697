class RecordsOnPostgres:
    def db_for_read(self, model, **hints):
        return "postgres" if model._meta.app_label == "django_delayq" else None

    db_for_write = db_for_read
