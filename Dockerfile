# PyPI's torch brings its own CUDA libraries, so one image serves GPU and CPU workers.
FROM python:3.12-slim

# The large layer first, so that a change to the source does not download it again.
# Pinned, because a later torch may need a newer driver or drop older GPUs.
RUN pip install --no-cache-dir torch==2.14.1 torchvision==0.29.1
COPY . /src
ARG USER_ID=1000
RUN pip install --no-cache-dir /src \
    && useradd --create-home --non-unique --uid "$USER_ID" search \
    && install -d -o search /cache

USER search
WORKDIR /home/search
ENV SEARCH_CACHE=/cache
ENTRYPOINT ["search"]
