# PyPI's torch brings its own CUDA libraries, so one image serves GPU and CPU workers.
FROM python:3.12-slim

# The large layer first, so that a change to the source does not download it again.
RUN pip install --no-cache-dir torch torchvision
COPY . /src
RUN pip install --no-cache-dir /src \
    && useradd --create-home search \
    && install -d -o search /cache

USER search
WORKDIR /home/search
ENV SEARCH_CACHE=/cache
ENTRYPOINT ["search"]
