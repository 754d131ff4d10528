web: python -m runlens_stream serve --host 0.0.0.0 --port $PORT --store-env DATABASE_URL
