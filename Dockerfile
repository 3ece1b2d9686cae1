FROM python:3.11-slim
# LightGBM needs OpenMP, and rasterio needs expat.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 libexpat1 && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY wattline /src/wattline
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src \
    && useradd --create-home wattline && install -d -o wattline /data
USER wattline
WORKDIR /data
ENV NUMBA_CACHE_DIR=/data/.numba
ENTRYPOINT ["wattline"]
