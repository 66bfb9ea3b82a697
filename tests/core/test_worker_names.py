from django_delayq.core.worker_names import new_name, owner_name, worker_of


def test_a_process_names_its_worker():
    worker = new_name()

    assert worker_of(owner_name(worker, 4720, 3)) == worker


def test_a_process_of_the_first_release_keeps_its_name_even_with_a_nonce_of_digits():
    assert worker_of("web-1.example:4720:123456") == "web-1.example:4720:123456"
